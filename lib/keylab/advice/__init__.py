"""From a user's records to a layout."""
