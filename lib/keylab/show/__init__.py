"""Results as text, charts, a report and a panel."""
