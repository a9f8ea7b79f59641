"""The integer artifact of the whitebox study: its format, scoring, reasons and scorecard."""
