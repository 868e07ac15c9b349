# A made-up log with a line for each customer and product. Customers are clustered by what they
# buy, and not by how much. Their true kind only scores the result.
data:
  dataset: baskets
  id: customer
  long: {item: product, value: quantity}
  label: kind
model:
  family: multinomial
  n_components: 3
