"""A client of Spark Connect."""

from pyspark.sql import SparkSession

spark = SparkSession.builder.remote("sc://localhost").getOrCreate()
print(sorted(map(tuple, spark.range(1000).selectExpr("id % 3 as key", "id").groupBy("key").sum("id").collect())))
