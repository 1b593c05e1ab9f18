"""What a compiled kernel says of its passes."""


def applied(compiled, origin):
    return "\n".join(each.message for each in compiled.remarks if each.origin == origin and each.applied)


def declined(compiled, origin):
    return "\n".join(each.message for each in compiled.remarks if each.origin == origin and not each.applied)


def fell_back(compiled, switch):
    """Whether this is the variant that the launcher turns to when an assumption fails."""
    return any(name.partition(":")[0] == switch for name in compiled.request.options.disabled)
