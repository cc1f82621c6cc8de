"""How each built-in runtime is driven: `load(path, options)` gives a function from inputs to outputs, both by name.

The text of a file here is what runs in the runtime's process, and what a reduced case's script holds. So it imports
only its runtime, and suits old Pythons. NotImplementedError, like any error in `load`, is the runtime's refusal.
"""
