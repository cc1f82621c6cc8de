"""Random damage to a model's structure and to its bytes."""

import copy
import math
import random
from contextlib import suppress

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

SMALL = -3, -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 17
HUGE = 255, 1 << 16, (1 << 31) - 1, 1 << 31, 1 << 40, 1 << 62, (1 << 63) - 1, -(1 << 31), -(1 << 63)
FLOATS = 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-30, 1e30, math.inf, -math.inf, math.nan
TEXTS = "", " ", "x", "\x1b[2J", "a\0b", "名", "../x", "ai.onnx", "ai.onnx.ml", "com.microsoft"
WORDS = "SAME_UPPER", "SAME_LOWER", "VALID", "reflect", "edge", "wrap", "linear", "nearest", "cubic", "add", "max"
SCHEMAS = sorted(onnx.defs.get_all_schemas(), key=lambda schema: (schema.domain, schema.name))
ATTRIBUTES = {schema.name: {name: a.type.value for name, a in sorted(schema.attributes.items())} for schema in SCHEMAS}


def messages(message):
    yield message
    for field, content in message.ListFields():
        if field.message_type:
            for part in [content] if isinstance(content, Message) else content:
                yield from messages(part)


class Mutator(random.Random):
    """Each `change_` method makes one kind of change. One that finds nothing to work on raises IndexError."""

    def mutate(self, seed):
        """The bytes of a mutant, which differ from those of `seed`."""
        data = seed
        while data == seed:
            data = self.damage(seed) if self.random() < 0.2 else self.restructure(seed)
        return data

    def damage(self, data):
        data = bytearray(data)
        for _ in range(self.choice([1, 1, 2, 4])):
            at, other, length = self.randrange(len(data)), self.randrange(len(data)), self.randint(1, 8)
            flipped, noise = [data[at] ^ 1 << self.randrange(8)], self.randbytes(1)
            data[at : at + 1] = self.choice([flipped, flipped, noise, noise, b"", data[other : other + length]])
        return bytes(data[: self.randrange(len(data))] if self.random() < 0.05 else data)

    def restructure(self, data):
        self.model = onnx.ModelProto.FromString(data)
        if self.random() < 0.3:  # the compiler does most where all inputs but the first are weights
            del self.model.graph.input[1:]
        changes = [getattr(self, name) for name in vars(Mutator) if name.startswith("change_")]
        for change in self.choices(changes, k=self.choice([1, 1, 2, 3])):
            self.parts = list(messages(self.model))
            with (
                suppress(LookupError, ValueError, TypeError, OverflowError, NotImplementedError),
                np.errstate(all="ignore"),
            ):
                change()
        return self.model.SerializeToString()

    def any(self, kind):
        return self.choice([part for part in self.parts if isinstance(part, kind)])

    def integer(self):
        return self.choice(SMALL if self.random() < 0.75 else HUGE)

    def value_name(self):
        return self.choice(["", *self.any(NodeProto).input, *self.any(NodeProto).output])

    def scalar(self, field):
        match field.type:
            case FieldDescriptor.TYPE_STRING:
                return self.choice([self.choice(TEXTS), self.value_name()])
            case FieldDescriptor.TYPE_BYTES:
                return self.choice([self.choice(WORDS).encode(), self.randbytes(self.randrange(9))])
            case FieldDescriptor.TYPE_FLOAT | FieldDescriptor.TYPE_DOUBLE:
                return self.choice(FLOATS)
            case FieldDescriptor.TYPE_ENUM:
                return self.choice(field.enum_type.values).number
        return self.integer()

    def edit(self, items, new):
        """Drop, add or replace one item of a list."""
        at = self.randint(0, len(items))
        items[at : at + self.choice([0, 1, 1])] = self.choice([[], [new], [new]])

    def edit_field(self, message, field):
        content = getattr(message, field.name)
        if self.random() < 0.1:
            message.ClearField(field.name)
        elif isinstance(content, Message):
            content.ParseFromString(self.any(type(content)).SerializeToString())  # it may hold `content`
        elif field.message_type and self.random() < 0.5:
            del content[self.randrange(len(content))]
        elif field.message_type:
            content.append(copy.deepcopy(self.any(type(content[0]))))
        elif isinstance(content, int | float | str | bytes):
            setattr(message, field.name, self.scalar(field))
        else:
            self.edit(items := list(content), self.scalar(field))
            content[:] = items

    def change_any_field(self):
        message = self.choice(self.parts)
        filled = [field for field, _ in message.ListFields()]
        self.edit_field(message, self.choice(filled if self.random() < 0.8 else message.DESCRIPTOR.fields))

    def change_attribute(self):
        attribute = self.any(AttributeProto)
        fields = [field for field, _ in attribute.ListFields() if field.name not in ("name", "type")]
        self.edit_field(attribute, self.choice(fields))

    def change_set_of_attributes(self):
        node = self.any(NodeProto)
        name, kind = self.choice(list(ATTRIBUTES[node.op_type].items()))
        content = {
            AttributeProto.INT: self.integer(),
            AttributeProto.INTS: [self.integer() for _ in range(self.choice([1, 2, 2, 4]))],
            AttributeProto.FLOAT: self.choice(FLOATS),
            AttributeProto.FLOATS: self.choices(FLOATS, k=self.randint(1, 4)),
            AttributeProto.STRING: self.choice(WORDS),
            AttributeProto.STRINGS: self.choices(WORDS, k=self.randint(1, 3)),
        }[kind]
        others = [attribute for attribute in node.attribute if attribute.name != name]
        del node.attribute[:]
        node.attribute.extend([*others, helper.make_attribute(name, content)])

    def change_operator(self):
        node = self.any(NodeProto)
        schema = self.choice([s for s in SCHEMAS if s.min_input <= len(node.input) <= s.max_input])
        kept = [attribute for attribute in node.attribute if attribute.name in ATTRIBUTES[schema.name]]
        node.op_type, node.domain = schema.name, schema.domain
        del node.attribute[:]
        node.attribute.extend(kept)

    def change_wiring(self):
        node = self.any(NodeProto)
        names, new = (node.input, self.value_name()) if self.random() < 0.7 else (node.output, self.choice(["", "new"]))
        self.edit(items := list(names), new)
        names[:] = items

    def change_opset(self):
        self.any(onnx.OperatorSetIdProto).version = self.randint(0, 30)

    def change_inputs_to_weights(self):
        del self.model.graph.input[self.choice([0, 1, 1, 1]) :]

    def rewrite_tensor(self, rewrite):
        tensor = self.any(TensorProto)
        if math.prod(map(abs, tensor.dims)) < 10_000 and tensor.data_location == TensorProto.DEFAULT:
            tensor.CopyFrom(numpy_helper.from_array(rewrite(numpy_helper.to_array(tensor).copy()), tensor.name))

    def change_element(self):
        def rewrite(x):
            x.flat[self.randrange(x.size)] = self.choice(FLOATS) if x.dtype.kind == "f" else self.integer()
            return x

        self.rewrite_tensor(rewrite)

    def change_shape(self):
        def rewrite(x):
            self.edit(shape := list(x.shape), self.choice([0, 1, 1, 2, 3, 5]))
            return np.resize(x, shape)

        self.rewrite_tensor(rewrite)

    def change_dtype(self):
        """Of one tensor, or of all that share its dtype."""
        old, new = self.any(TensorProto).data_type, self.choice(TensorProto.DataType.values()[1:])
        tensors = [part for part in self.parts if isinstance(part, TensorProto) and part.data_type == old]
        for tensor in tensors if self.random() < 0.6 else [self.choice(tensors)]:
            self.parts = [tensor]
            self.rewrite_tensor(lambda x: x.real.astype(helper.tensor_dtype_to_np_dtype(new)))
