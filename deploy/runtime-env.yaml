# For a cluster that has Ray but not raydqn. From the root of a checkout:
#   ray job submit --working-dir . --runtime-env deploy/runtime-env.yaml -- \
#     python -m raydqn train arcade --out s3://BUCKET/arcade
pip:
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}[cuda13]
  - s3fs # or gcsfs, or adlfs
excludes: [".?*", /runs/, /actors, /learner, /kernels] # hidden files can hold secrets
config:
  setup_timeout_seconds: 1800 # torch is a large download
env_vars:
  RAY_JOB_STOP_WAIT_TIME_S: "120" # Ray's 3 s leave no time to save the replay
