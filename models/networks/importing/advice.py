"""For a network from elsewhere that is given straight to a model."""

import os


def refuse_foreign(name: str, value: object) -> None:
    """Say how to import it. No library is loaded that the value has not loaded already."""
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(value).__mro__}
    is_path = isinstance(value, (str, os.PathLike)) and str(value).endswith(".onnx")
    if "torch.Module" in kinds:
        from statlin.models.networks.importing import torch_reader

        if not torch_reader.refuses_arrays(value):
            return
        what, call = "a PyTorch module, which takes tensors", "from_torch(module)"
    elif callable(value):
        return
    elif "sklearn.BaseEstimator" in kinds:
        what, call = "a scikit-learn estimator", "from_sklearn(estimator)"
    elif is_path or kinds & {"onnx.ModelProto", "onnxruntime.InferenceSession"}:
        what, call = "an ONNX model", "from_onnx(path)"
    else:
        return
    raise TypeError(
        f"{name} is {what}; pass sl.BNN.{call}, or a function that takes and returns NumPy arrays"
    )
