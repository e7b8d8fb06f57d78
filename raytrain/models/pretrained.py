"""timm's networks and their published weights."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import timm
import timm.optim
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from safetensors import safe_open
from timm.models import get_pretrained_cfg, load_model_config_from_hf, split_model_name_tag
from torch import nn

from raytrain.errors import DownloadError, InputError, suggestion

HUB = "hf-hub:"

constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)  # its client overflows at 25 days


@dataclass(frozen=True)
class Published:
    """How to build a network, and what its authors say of its weights."""

    name: str
    arguments: dict[str, Any]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    licence: str | None
    repository: str | None


@cache
def published(name: str) -> Published:
    """`name` is timm's, `hf-hub:OWNER/NAME`, or a `blueprint`."""
    if name.startswith("{"):
        return Published(**json.loads(name))
    own: Any
    if name.startswith(HUB):
        try:
            own, architecture, arguments = load_model_config_from_hf(name.removeprefix(HUB))
        except Exception as error:
            raise DownloadError(
                f"Cannot fetch a timm model's config.json for {name} ({type(error).__name__})."
            ) from error
        own = vars(get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()) | {"license": None} | own
    else:
        architecture, arguments = split_model_name_tag(name)[0], {}
        if not timm.is_model(architecture):
            raise InputError(f"timm has no model {name!r}.{suggestion(architecture, timm.list_models())}")
        try:
            own, architecture = vars(get_pretrained_cfg(name) or timm.models.PretrainedCfg()), name
        except RuntimeError as error:
            tags = ", ".join(timm.list_pretrained(f"{architecture}.*")) or "none"
            raise InputError(f"timm has no weights {name!r}. For {architecture} it has: {tags}.") from error
    return Published(architecture, arguments, own["mean"], own["std"], own["license"], own["hf_hub_id"])


def blueprint(name: str) -> str:
    """Stands in for a hub's name in a trained model, which must load without the hub. Empty for timm's own names."""
    return json.dumps(asdict(published(name))) if name.startswith(HUB) else ""


def timm_network(name: str, image_size: int, weights: Path | None = None, **arguments: Any) -> nn.Module:
    """A timm network for square images of `image_size`. It never downloads weights."""
    source = published(name)
    network: Any = timm.create_model(source.name, pretrained=False, **source.arguments | arguments)
    if weights:
        _load_weights(network, name, weights)
    _set_input_size(network, image_size)
    return network


def _set_input_size(network: Any, size: int) -> None:
    if hasattr(network, "set_input_size"):  # transformers resample their position embeddings
        network.set_input_size(img_size=(size, size))


def fetch_weights(name: str) -> Path:
    """The published weights as a local file, downloaded on first use."""
    repository = published(name).repository
    remedy = f"Download them elsewhere and name the file, as in `{{name: {name}, weights: FILE}}`"
    if not repository:
        raise DownloadError(f"The weights of {name} are not on the Hugging Face hub. {remedy}.")
    cached = try_to_load_from_cache(repository, "model.safetensors")
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise DownloadError(
            f"Cannot fetch the weights of {name} from huggingface.co/{repository} ({type(error).__name__}). "
            f"{remedy}, or choose another model."
        ) from error


def _load_weights(network: nn.Module, name: str, weights: Path) -> None:
    """Every tensor of `network` must be in the file. timm's own loader would leave missing ones random."""
    try:
        if weights.suffix == ".safetensors" and (size := (safe_open(weights, "pt").metadata() or {}).get("image_size")):
            _set_input_size(network, int(size))  # an earlier run's weights have its position embeddings
        missing = network.load_state_dict(timm.models.load_state_dict(str(weights)), strict=False).missing_keys
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{weights} does not hold weights for timm's {name}: {reason}") from error
    if missing:
        raise InputError(f"{weights} does not hold weights for timm's {name}: it lacks {missing[0]}, among others.")


def normalisation_of(network: nn.Module) -> str:
    layer_norms = nn.LayerNorm | nn.GroupNorm | timm.layers.RmsNorm
    kinds = {"BatchNorm": nn.BatchNorm2d | nn.BatchNorm1d, "LayerNorm": layer_norms}
    found = (name for name, kind in kinds.items() if any(isinstance(layer, kind) for layer in network.modules()))
    return next(found, "other backbones")


def by_rate_share(network: nn.Module, head: nn.Module, decay: float) -> dict[float, list[nn.Parameter]]:
    """The parameters by their share of the learning rate, which falls by `decay` with each block from the head."""
    layers: dict[float, list[nn.Parameter]] = {}
    for group in timm.optim.param_groups_layer_decay(network, layer_decay=decay):
        layers.setdefault(group["lr_scale"], []).extend(group["params"])
    return layers | {1.0: [*layers.get(1.0, []), *head.parameters()]}
