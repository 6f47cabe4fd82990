"""What the notebooks need besides the lab: claims, and experiments that `bench` cannot express."""

BROKEN = "✗ With these settings this does not hold:"


def claim(words: str, holds: object) -> None:
    """Say whether a statement holds. Unlike an assert, it lets an edited notebook run on.

    At the default settings nbval compares what it prints, so a broken claim still fails the tests.
    """
    print(f"✓ {words}" if holds else f"{BROKEN} {words}")
