"""Try settings and rewrites that store the same data in less memory."""
