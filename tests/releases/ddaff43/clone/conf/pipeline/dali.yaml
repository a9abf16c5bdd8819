# DALI, or an error.
name: dali
