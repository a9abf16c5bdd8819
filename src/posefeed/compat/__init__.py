"""What programs written against earlier releases still import. Nothing else in posefeed uses this package."""
