"""spark-submit [Spark's options] train.py LEARNER DATA... --model URI [train's options]"""

from mapfit.cli import job_script

if __name__ == "__main__":
    job_script("spark")
