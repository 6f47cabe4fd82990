"""Whether a layout survives a race, a crash and a resend."""
