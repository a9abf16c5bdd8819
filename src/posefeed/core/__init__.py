"""What every other package builds on: files, signals, timing, and building config nodes."""
