"""The page at `/`, from which to ask about one row without writing code.

`page.js` holds the state, and asks for each panel apart so that a slow one holds up no other.
`panels` answers with a fragment in the report's words and pictures, and with the saved answer.
"""
