"""python mr_train.py -r inline|local|hadoop|emr [mrjob's options] LEARNER DATA... --model URI"""

from mapfit.cli import job_script

if __name__ == "__main__":
    job_script("mrjob")
