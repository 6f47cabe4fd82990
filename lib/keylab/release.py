"""The number of this release. The package and every saved result take it from here."""

VERSION = "0.6.0"
