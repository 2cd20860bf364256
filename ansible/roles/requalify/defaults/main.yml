---
# The repair to file, as for `qualify gate repair`. Leave the action empty if it is on file already.
requalify_action: ""
requalify_part: ""
requalify_note: ""
# A hold with this ticket is lifted too.
requalify_ticket: ""
