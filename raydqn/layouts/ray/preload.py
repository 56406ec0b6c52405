"""A private Ray's workers import this as they start, while the driver is still busy with checks.

Nothing here may initialise CUDA: Ray tells a worker its GPU only when it gives it a role.
"""

from raydqn.base.imports_ahead import import_ahead

import_ahead("raydqn.layouts.ray.process", for_gpu=True)
