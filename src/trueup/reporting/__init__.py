"""Figures, the HTML report and the JSON summary."""
