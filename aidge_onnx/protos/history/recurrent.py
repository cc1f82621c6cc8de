from aidge_onnx.ops.recurrent import GRU, LSTM, RNN
from aidge_onnx.protos.changes import Change, Dropped, Form, history


class _DefaultSpelledRight(Change):
    def up(self, form: Form) -> None:
        if form.attributes["direction"] == "foward":
            form.attributes["direction"] = "forward"


history(RNN, {7: [Dropped("output_sequence")]})
history(LSTM, {7: [Dropped("output_sequence")]})
history(GRU, {3: [_DefaultSpelledRight()], 7: [Dropped("output_sequence")]})
