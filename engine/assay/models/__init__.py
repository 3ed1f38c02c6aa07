"""Model specs and adapters: the only place that knows timm, torchvision, transformers and ONNX."""
