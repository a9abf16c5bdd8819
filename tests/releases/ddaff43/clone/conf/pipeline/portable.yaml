# PyAV and torch only.
name: portable
