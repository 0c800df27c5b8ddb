name: Job Reports
category: Jobs
icon: fa://chart-line
description: How your jobs used their CPUs, memory and GPUs, and what to ask for next time.
