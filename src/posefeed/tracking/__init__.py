"""Keeping who is who: from the poses that each frame holds, to one track for each animal."""
