"""Which frames a video holds, which of them to read, and reading them."""
