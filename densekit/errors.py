"""The one exception for mistakes that the user can put right."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; commands print it and exit."""
