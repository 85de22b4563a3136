"""Turns a call into steps, using what the conversation did before.

Start at `steps.StepReader`. It unwraps dispatcher tools (`toolnames`) and gives `policy.actions` the text of
scripts that earlier calls wrote (`written_files.WrittenFiles`).
"""
