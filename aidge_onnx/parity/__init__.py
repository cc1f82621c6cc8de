"""Comparing with onnxruntime. Start reading at `compare`.

Theirs:  oracle (a session), original (the file's nodes, one at a time), trace (their values during one run).
Ours:    checking (the passes over a graph and its bodies), isolated (the first of them), alone, against.
Verdict: difference, tolerance (one node), bounds (several), probing, truth (float64), known, judging.
Report:  notebook, results, report, text, page, figures.
On top:  reducing and case; batch, worker and cluster.
"""
