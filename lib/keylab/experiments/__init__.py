"""What the notebooks need besides the lab: claims, and experiments that `bench` cannot express."""

BROKEN = "✗ With these settings this does not hold:"


def claim(words: str, holds: object) -> None:
    """Print whether a statement holds. Unlike an assert, this lets an edited notebook run on.

    nbval compares the printed line at the default settings, so a broken claim still fails the
    tests.
    """
    print(f"✓ {words}" if holds else f"{BROKEN} {words}")
