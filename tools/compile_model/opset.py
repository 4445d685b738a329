"""Rewrite a model for a compiler that predates its opset.

Old TVM and Glow read a new model without complaint and ignore what they do not know, such as axes
that have moved from an attribute to an input. onnx.version_converter lacks most downward steps.
"""

import onnx
from onnx import defs, helper, numpy_helper

from compile_model.errors import CompileError
from compile_model.source import STANDARD_DOMAINS, opset_of

FIRST_OPSET_WITH_SPLIT_INPUT = 13
_Constants = dict[str, onnx.TensorProto]


def lower_opset(model: onnx.ModelProto, target: int) -> None:
    """Bring `model` down to the opset `target`, in place, unless it is there already."""
    current = opset_of(model)
    if current <= target:
        return
    _lower_graph(model.graph, {}, current, target)
    for entry in model.opset_import:
        if entry.domain in STANDARD_DOMAINS:
            entry.version = target
    model.ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", target)])


def spell_out_splits(model: onnx.ModelProto) -> None:
    """Give sizes to each Split that has neither them nor `num_outputs`."""
    splits = [
        node
        for node in model.graph.node
        if node.op_type == "Split"
        and not any(node.input[1:])
        and all(given.name not in ("split", "num_outputs") for given in node.attribute)
    ]
    if not splits:
        return
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {
        value.name: value.type.tensor_type.shape.dim
        for value in (*inferred.value_info, *inferred.output)
    }
    for node in splits:
        axis = next((given.i for given in node.attribute if given.name == "axis"), 0)
        shape = shapes.get(node.output[0])
        if not shape or not shape[axis].dim_value:
            continue
        sizes = [shape[axis].dim_value] * len(node.output)
        if opset_of(model) < FIRST_OPSET_WITH_SPLIT_INPUT:
            node.attribute.append(helper.make_attribute("split", sizes))
        else:
            name = f"{node.output[0]}.sizes"
            tensor = helper.make_tensor(name, onnx.TensorProto.INT64, [len(sizes)], sizes)
            model.graph.initializer.append(tensor)
            node.input[1:] = [name]


def too_old(node: onnx.NodeProto, what: str) -> CompileError:
    return CompileError(f"this compiler is too old for {node.op_type}'s {what}")


def _lower_graph(graph: onnx.GraphProto, outer: _Constants, current: int, target: int) -> None:
    constants = outer | {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _lower_graph(attribute.g, constants, current, target)
            elif node.op_type == "Constant" and attribute.HasField("t"):
                constants[node.output[0]] = attribute.t
        # An operator that the old opset lacks stays as it is, for the compiler to take or refuse.
        if node.domain in STANDARD_DOMAINS and defs.has(node.op_type, target):
            new, old = (defs.get_schema(node.op_type, opset) for opset in (current, target))
            if new.since_version != old.since_version:
                _lower_attributes(node, new, old)
                _lower_inputs(node, new, old, constants)


def _lower_attributes(node: onnx.NodeProto, new: defs.OpSchema, old: defs.OpSchema) -> None:
    given = {attribute.name: attribute for attribute in node.attribute}
    for name, description in new.attributes.items():
        default = description.default_value
        if name in old.attributes:
            if name not in given and default.name and default != old.attributes[name].default_value:
                node.attribute.append(default)
        elif name in given:
            if not _is_redundant(given[name], default):
                raise too_old(node, f"attribute '{name}'")
            node.attribute.remove(given[name])


def _is_redundant(attribute: onnx.AttributeProto, default: onnx.AttributeProto) -> bool:
    if attribute.name == "num_outputs":  # The old Split counts its outputs.
        return True
    if attribute.name == "dilations":  # The schema gives no default, as it depends on the rank.
        return set(attribute.ints) == {1}
    return bool(default.name) and bool(
        helper.get_attribute_value(attribute) == helper.get_attribute_value(default)
    )


def _lower_inputs(
    node: onnx.NodeProto, new: defs.OpSchema, old: defs.OpSchema, constants: _Constants
) -> None:
    for index in range(len(old.inputs), min(len(new.inputs), len(node.input))):
        name, tensor = new.inputs[index].name, node.input[index]
        if not tensor:
            continue
        if name not in old.attributes or tensor not in constants:
            raise too_old(node, f"input '{name}'")
        value = numpy_helper.to_array(constants[tensor]).tolist()
        if value != []:
            node.attribute.append(helper.make_attribute(name, value))
    if len(new.inputs) > len(old.inputs):
        del node.input[len(old.inputs) :]
