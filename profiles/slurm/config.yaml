# The account and the partitions go in the workflow's config, under `slurm`. See docs/cluster.md.
executor: slurm
jobs: 100
# Of each job, not of all.
cores: 8
local-cores: 1
keep-going: true
latency-wait: 60
nolock: true
rerun-incomplete: true
# One GPU for each job, however many jobs there are.
resources:
  gpu: 1
set-resource-scopes:
  - gpu=local
# So that the jobs of one allocation run in turn, and their memory isn't added up.
set-threads:
  validate: 4096
