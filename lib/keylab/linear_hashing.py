"""Litwin's linear hashing: a table that grows by splitting one bucket at a time.

lua_shared/bucket_of.lua is the same rule on the server. Both are part of stored formats.
"""


def bucket_of(hashed: int, buckets: int) -> int:
    half = 1 << (buckets.bit_length() - 1)
    number = hashed % (2 * half)
    return number if number < buckets else number - half


def split_source(new_bucket: int) -> int:
    """The bucket whose entries the new one takes half of."""
    return new_bucket - (1 << (new_bucket.bit_length() - 1))
