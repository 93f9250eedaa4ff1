"""One numbered log: finding, reading, appending to and packing it."""
