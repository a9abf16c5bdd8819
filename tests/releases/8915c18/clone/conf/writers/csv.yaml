# <video>.csv is always written, because a prediction is continued from it. Each file here has a key of its own.
csv: null
