"""Networks trained elsewhere.

Each reader retraces its library's forward pass in `signals`. `layout` turns the result into
layers, and `checking` compares those with the original.
"""

from importlib import import_module

from statlin.models.networks.network_belief import NetworkBelief


def read(library: str, source: object) -> NetworkBelief:
    """By the reader for this library, which is also the name of its extra."""
    from statlin.models.networks.importing.checking import checked_network

    try:
        reader = import_module(f"{__name__}.{library}_reader")
    except ImportError as error:
        raise ImportError(f"from_{library} needs the extra statlin[{library}]: {error}") from error
    return checked_network(reader.read(source))
