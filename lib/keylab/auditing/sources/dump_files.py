"""Where `audit.py` finds this."""

from keylab.servers.dump_files import is_a_dump

__all__ = ["is_a_dump"]
