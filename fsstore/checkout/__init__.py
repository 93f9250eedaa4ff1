"""`store.checkout`: a whole session in a private folder, on one host at a time.

Start at `block`, which runs on the caller's event loop, and `lifecycle`, on the store's.
"""

from fsstore.checkout.block import check_out
from fsstore.checkout.recovery import recover_abandoned

__all__ = ["check_out", "recover_abandoned"]
