# Without a limit, every job that declares a GPU would run at once.
resources:
  gpu: 1
# A killed run resumes as it is. The workflow holds a lock of its own, which dies with its process.
nolock: true
rerun-incomplete: true
