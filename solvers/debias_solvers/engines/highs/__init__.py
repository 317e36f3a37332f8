"""The general engines, for any linear or mixed-integer linear form."""
