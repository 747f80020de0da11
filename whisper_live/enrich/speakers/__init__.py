"""Speaker labels. The audio is analysed beside its transcription, so the labels are usually ready before the text.

`steps` cuts the speech into steps of a few seconds. `models` finds who speaks when within a step, and embeds each
voice. `clustering` links those embeddings to speakers, and `words` divides each segment among the speakers.
`labeller` runs all this for one channel.
"""
