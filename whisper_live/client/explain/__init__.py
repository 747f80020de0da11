"""The page of `transcribe --explain`: one HTML file that shows how a recording became its text."""
