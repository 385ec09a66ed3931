"""From a conversation to the tokens of a prompt.

`layout` arranges the messages as a template can take them, `chat_template` renders them, and
`encoder` tokenises the result so that only the template can write a control token. `windows`
cuts a long text up for it.
"""
