"""The registry of TensorRT's standard plugins, which Plumb has as operators."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plumb.tensorrt._coverage import Closed, NotCovered
from plumb.tensorrt._enums import LayerType, PluginFieldType
from plumb.tensorrt._graph import ILayer, ITensor, Owner
from plumb.tensorrt._translation import Operand, Translation

_BATCHED_NMS = (
    "backgroundLabelId caffeSemantics clipBoxes iouThreshold isNormalized keepTopK numClasses "
    "scoreBits scoreThreshold shareLocation topK"
)
# Each plugin's count of outputs, and its fields.
_PLUGINS = {
    "BatchedNMS_TRT": (4, _BATCHED_NMS),
    "BatchedNMSDynamic_TRT": (4, _BATCHED_NMS),
    "EfficientNMS_TRT": (
        4,
        "background_class box_coding class_agnostic iou_threshold max_output_boxes "
        "score_activation score_threshold",
    ),
    "GroupNormalizationPlugin": (1, "eps num_groups"),
    "InstanceNormalization_TRT": (1, "alpha bias epsilon relu scales"),
    "ModulatedDeformConv2d": (1, "deformable_group dilation group padding stride"),
    "MultiscaleDeformableAttnPlugin_TRT": (1, ""),
    "PyramidROIAlign_TRT": (
        1,
        "fpn_scale image_size pooled_size roi_coords_absolute roi_coords_plusone roi_coords_swap "
        "roi_coords_transform sampling_ratio legacy",
    ),
    "ROIAlign_TRT": (
        1,
        "coordinate_transformation_mode mode output_height output_width sampling_ratio "
        "spatial_scale",
    ),
}


class PluginField(Closed):
    def __init__(self, name: str = "", data: Any = (), type: Any = PluginFieldType.UNKNOWN) -> None:
        self._declare(name=name, data=data, type=type)

    @property
    def size(self) -> int:
        return int(np.size(self.data))


class PluginFieldCollection(list[PluginField]):
    pass


class StandardPlugin(Closed):
    def __init__(self, creator: "StandardPluginCreator", fields: Iterable[PluginField]) -> None:
        self._attributes: dict[str, Any] = {}
        for field in fields:
            values = np.ravel(field.data).tolist()
            self._attributes[field.name] = values[0] if len(values) == 1 else values
        self._declare(
            plugin_type=creator.name,
            plugin_version=creator.plugin_version,
            plugin_namespace="",
            num_outputs=_PLUGINS[creator.name][0],
        )


class StandardPluginCreator(Closed):
    def __init__(self, name: str, version: str = "1") -> None:
        fields = PluginFieldCollection(map(PluginField, _PLUGINS[name][1].split()))
        self._declare(name=name, plugin_version=version, plugin_namespace="", field_names=fields)

    def create_plugin(
        self, name: str, field_collection: Iterable[PluginField], phase: Any = None
    ) -> StandardPlugin:
        return StandardPlugin(self, field_collection)


class IPluginRegistry(Closed):
    @property
    def all_creators(self) -> list[StandardPluginCreator]:
        return list(map(StandardPluginCreator, _PLUGINS))

    all_creators_recursive = plugin_creator_list = all_creators

    def get_creator(
        self, type: str, version: str, plugin_namespace: str = ""
    ) -> StandardPluginCreator | None:
        """Return None for a plugin that Plumb lacks."""
        known = type in _PLUGINS and not plugin_namespace
        return StandardPluginCreator(type, version) if known else None

    get_plugin_creator = get_creator


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()


def get_builder_plugin_registry(capability: Any) -> IPluginRegistry:
    return IPluginRegistry()


def init_libnvinfer_plugins(logger: Any, namespace: str) -> bool:
    """Do nothing: the standard plugins are always there."""
    return True


class IPluginV2Layer(ILayer):
    type = LayerType.PLUGIN_V2

    def __init__(self, network: Owner, inputs: Sequence[ITensor], plugin: Any) -> None:
        if not isinstance(plugin, StandardPlugin):
            raise NotCovered(f"the plugin {type(plugin).__name__}")
        self._output_count = plugin.num_outputs
        super().__init__(network, inputs, plugin=plugin)

    def _translate(self, to: Translation, *inputs: Any) -> tuple[Operand, ...]:
        op_type, attributes = f"TRT::{self.plugin.plugin_type}", self.plugin._attributes
        return tuple(map(Operand, to.node_with(self.num_outputs, op_type, *inputs, **attributes)))


class IPluginV3Layer(IPluginV2Layer):
    type = LayerType.PLUGIN_V3
