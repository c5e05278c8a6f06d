# A Snakemake profile. Copy this folder beside your Snakefile as `allot`, and run `snakemake --profile allot`.
executor: cluster-generic
jobs: 100
cluster-generic-submit-cmd: >-
  allot run --detach --name {rule} --cpus {threads} --memory {resources.mem_mb}m --gpus {resources.gpus} --
cluster-generic-status-cmd: allot outcome
# Snakemake takes only a program here, with no arguments.
cluster-generic-cancel-cmd: allot/cancel
default-resources:
  gpus: 0
