from aidge_onnx.ops.pooling import GlobalLpPool, LpPool
from aidge_onnx.protos.changes import Change, Form, Inexpressible, history


class _WholeOrder(Change):
    def since(self, form: Form, version: int) -> None:
        if not form.attributes["p"].is_integer():
            raise Inexpressible("its p must be a whole number")
        form.attributes["p"] = int(form.attributes["p"])


history(LpPool, {2: [_WholeOrder()]})
history(GlobalLpPool, {2: [_WholeOrder()]})
