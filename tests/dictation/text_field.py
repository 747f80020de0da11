"""A window with a text field. It prints the time and the field's text as a line of JSON at each change."""

import json
import time
import tkinter


def report(_=None):
    field.edit_modified(False)
    print(json.dumps([time.monotonic(), field.get("1.0", "end-1c")]), flush=True)


if __name__ == "__main__":
    window = tkinter.Tk()
    field = tkinter.Text(window)
    field.pack()
    field.bind("<<Modified>>", lambda _: field.edit_modified() and report())
    field.bind("<Escape>", lambda _: field.delete("1.0", "end"))
    window.wait_visibility()
    field.focus_force()
    window.update()
    report()
    window.mainloop()
