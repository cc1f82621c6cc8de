from aidge_onnx.ops.recurrent import GRU, LSTM, RNN
from aidge_onnx.protos.changes import Allowed, Change, Dropped, Form, history


class _DefaultSpelledRight(Change):
    def up(self, form: Form) -> None:
        if form.attributes["direction"] == "foward":
            form.attributes["direction"] = "forward"


history(RNN, {7: [Dropped("output_sequence")]})
history(LSTM, {7: [Dropped("output_sequence")]})
history(
    GRU,
    {
        3: [_DefaultSpelledRight(), Allowed("a last state that is left out", lambda form: not any(form.outputs[1:]))],
        7: [Dropped("output_sequence")],
    },
)
