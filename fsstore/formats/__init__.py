"""The stored bytes and names. Pure: nothing here touches storage."""
