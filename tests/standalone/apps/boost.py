"""Trains XGBoost on two executors, on the CPU."""

from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from xgboost.spark import SparkXGBClassifier

builder = SparkSession.builder.config("spark.dynamicAllocation.enabled", "false")
spark = builder.config("spark.task.resource.gpu.amount", "1").getOrCreate()
rows = [(Vectors.dense(number % 7, number % 11), int(number % 7 > 3)) for number in range(2000)]
data = spark.createDataFrame(rows, ["features", "label"])
model = SparkXGBClassifier(num_workers=2, n_estimators=5).fit(data)
print("right", model.transform(data).where("prediction = label").count(), "of", len(rows))
print("master", spark.sparkContext.getConf().get("spark.master"))
