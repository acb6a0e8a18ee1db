"""`speedproof doctor`."""


def doctor() -> None:
    """Say what this machine has, and what to install for the rest.

    Example: speedproof doctor
    """
    from speedproof.harness.diagnosis import diagnose

    for finding in diagnose():
        print(f"{finding.subject:<12}{finding.found}", flush=True)
        if finding.cure:
            print(f"{'':<12}-> {finding.cure}")
