# Your own embeddings as a case: speedproof run --config examples/config.yaml --outdir out
workloads:
  fde:
    only: [mine]
    cases:
      mine:
        input: ../data/embeddings.npz
        num_repetitions: 20
        num_simhash_projections: 3
    tolerances:
      documents: {atol: 1e-6}
